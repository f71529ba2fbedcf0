/* vacform's C interface: vacancy formation values and hop rates, for programs such as kinetic Monte Carlo codes.
 *
 * Lengths are in Å and energies in eV. Indices start at 0. The caller owns every array that it passes, and vacform
 * keeps no pointer to one. A function that can fail returns a status; it has then changed nothing, and
 * vacform_last_error names the cause. No C++ exception leaves these functions.
 *
 * Any number of threads may share a model. A predictor or a lattice must be used by one thread at a time. */
#ifndef VACFORM_H
#define VACFORM_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define VACFORM_API __attribute__((visibility("default")))

typedef enum {
    VACFORM_OK = 0,
    VACFORM_BAD_INPUT = 1, /* an invalid argument, file or structure */
    VACFORM_OUT_OF_MEMORY = 2,
    VACFORM_INTERNAL_ERROR = 3
} vacform_status;

/* The message of this thread's last failure, in UTF-8. It is valid until the thread's next failure. */
VACFORM_API const char* vacform_last_error(void);

/* Such as "0.1.0". */
VACFORM_API const char* vacform_version(void);

/* Models */

typedef struct vacform_model vacform_model;

/* Loads a bundled model by its name, such as "CoCrFeNi" or "CoCrFeNi-barriers", or a model file by its path. */
VACFORM_API vacform_status vacform_model_load(const char* name_or_path, vacform_model** model);

/* Predictors and lattices made from the model stay usable. Every _free function accepts NULL. */
VACFORM_API void vacform_model_free(vacform_model* model);

/* A species is an index into a model's elements. A symbol lives as long as the model; out of range, it is NULL. */
VACFORM_API int32_t vacform_model_element_count(const vacform_model* model);
VACFORM_API const char* vacform_model_element(const vacform_model* model, int32_t species);
VACFORM_API vacform_status vacform_model_species(const vacform_model* model, const char* element, int32_t* species);

/* 1 if the model predicts removal energies and stability. Otherwise 0, and its only reference is the local one. */
VACFORM_API int32_t vacform_model_has_removal_energy(const vacform_model* model);

/* Formation values of the caller's own atoms */

typedef struct {
    int32_t count;
    const double* positions; /* [count][3], Cartesian; atoms may lie outside the cell */
    const int32_t* species;  /* [count]; a predictor also takes -1, for an element that is not in the model */
    double cell[9];          /* one vector a row; those of open directions are ignored */
    int32_t periodic[3];     /* 0 for an open direction */
} vacform_structure;

/* The vacancy formation values at an atom. At the pressure P, the enthalpy is
 * energy + P * volume * VACFORM_EV_PER_GPA_A3. */
typedef struct {
    float energy;
    float volume;     /* Å^3 */
    float sigma;      /* the model's estimate of its error in energy */
    int32_t answered; /* 0 outside the model's domain; the three values are then NaN */
} vacform_site;

#define VACFORM_EV_PER_GPA_A3 6.241509074460763e-3

typedef struct vacform_predictor vacform_predictor;

/* Creates a workspace for a vacancy model, which uses up to `threads` threads. */
VACFORM_API vacform_status vacform_predictor_create(const vacform_model* model, int32_t threads,
                                                    vacform_predictor** predictor);
VACFORM_API void vacform_predictor_free(vacform_predictor* predictor);

/* Writes sites[i] for the atom chosen[i], for i up to `count`. If `chosen` is NULL, it defaults to 0, 1, 2 and so on.
 * The values are those of a prediction of all atoms. Under the local reference or a fixed reservoir, the network runs
 * only around the chosen atoms, unless the composition or a chosen atom's strain is near the model's limits. Otherwise
 * the reservoir needs all atoms. */
VACFORM_API vacform_status vacform_predict(vacform_predictor* predictor, const vacform_structure* structure,
                                           const int32_t* chosen, int32_t count, vacform_site* sites);

/* Neither value depends on the reference. Both are NaN at an unanswered site. */
typedef struct {
    float removal_energy; /* the energy with the vacancy minus that without it, at fixed cell */
    float stability;      /* the probability that the vacancy stays on the site */
} vacform_removal;

/* Like vacform_predict, and also writes removals[i]. */
VACFORM_API vacform_status vacform_predict_removal(vacform_predictor* predictor, const vacform_structure* structure,
                                                   const int32_t* chosen, int32_t count, vacform_site* sites,
                                                   vacform_removal* removals);

/* The probability 1 / (1 + exp(enthalpy / kT)) that a site is vacant. It is NaN if the site is unanswered. */
VACFORM_API vacform_status vacform_compute_occupancy(const vacform_site* site, double temperature_K,
                                                     double pressure_GPa, double* occupancy);

/* The reservoir that receives the removed atom. Each vacform_predictor_set_ function replaces any earlier setting. */
typedef enum {
    VACFORM_REFERENCE_SAMPLE = 0, /* the structure's crystalline atoms; the default, if the model supports it */
    VACFORM_REFERENCE_LOCAL = 1   /* a crystal in the state of each site's local environment */
} vacform_reference;

/* `reference` is a vacform_reference. */
VACFORM_API vacform_status vacform_predictor_set_reference(vacform_predictor* predictor, int32_t reference);

/* Selects the sample reference with chemical_potentials[species], for all of the model's species. NaN marks one that
 * the structures do not contain. */
VACFORM_API vacform_status vacform_predictor_set_chemical_potentials(vacform_predictor* predictor,
                                                                     const double* chemical_potentials);

#define VACFORM_MAX_ELEMENTS 118

typedef struct {
    double chemical_potentials[VACFORM_MAX_ELEMENTS]; /* by species; NaN if it has no site in the model's domain */
    double pressure_GPa;                              /* the crystalline atoms' static pressure */
    double atomic_volume;                             /* theirs, in Å^3 */
    double signal_fraction; /* the part of the difference from the local reference that is not thermal noise */
} vacform_reservoir;

/* Evaluates all atoms, and returns their reservoir, with any chemical potentials that were set in place of its own. */
VACFORM_API vacform_status vacform_compute_reservoir(vacform_predictor* predictor, const vacform_structure* structure,
                                                     vacform_reservoir* reservoir);

/* Selects the sample reference with a fixed reservoir, which makes a few chosen atoms cheap. Compute it again when the
 * strain, the temperature or the composition changes. Atoms whose chemical potential is NaN are unanswered. */
VACFORM_API vacform_status vacform_predictor_set_reservoir(vacform_predictor* predictor,
                                                           const vacform_reservoir* reservoir);

/* Which of the model's composition and strain ranges the last vacform_predict exceeded, with the remedy, if that
 * explains most of the sample's unanswered sites. Otherwise "". It is valid until the predictor's next call. */
VACFORM_API const char* vacform_predictor_get_unanswered_reason(const vacform_predictor* predictor);

/* A lattice state. The cost of a hop or a swap does not grow with the cell. */

typedef struct vacform_lattice vacform_lattice;

#define VACFORM_VACANT 255
#define VACFORM_MAX_HOPS 12

/* Finds the FCC or BCC lattice of ideal, relaxed or thermally displaced atoms in a periodic cell. Sites with no atom
 * are vacancies. Hops need a barrier model and formation values a vacancy model; either may be NULL. The species are
 * those of the barrier model if there is one. Fails if the atoms are not on one lattice, or are outside that model's
 * domain. */
VACFORM_API vacform_status vacform_lattice_create(const vacform_structure* structure,
                                                  const vacform_model* barrier_model,
                                                  const vacform_model* vacancy_model, vacform_lattice** lattice);
VACFORM_API void vacform_lattice_free(vacform_lattice* lattice);

/* The lattice's own arrays. The pointers are valid until it is freed, and reflect every change. */
typedef struct {
    int32_t site_count;
    int32_t atom_count;
    int32_t vacancy_count;
    const uint8_t* occupancy;     /* [site_count]: a species, or VACFORM_VACANT */
    const int32_t* initial_sites; /* [atom_count]: the initial site of each of the structure's atoms */
    const int32_t* vacancy_sites; /* [vacancy_count]: a vacancy keeps its index as it moves */
} vacform_lattice_arrays;

VACFORM_API vacform_status vacform_lattice_get_arrays(const vacform_lattice* lattice, vacform_lattice_arrays* arrays);

/* A site's ideal position inside the cell, at the present strain. */
VACFORM_API vacform_status vacform_lattice_position(const vacform_lattice* lattice, int32_t site, double position[3]);

/* The hops from a vacant site, by direction. Where the target is vacant too, the barrier is infinite and the rate 0. */
typedef struct {
    int32_t count;                          /* 12 in FCC, and 8 in BCC */
    int32_t answered;                       /* 0 in a larger cluster of vacancies than the model was trained on */
    int32_t target[VACFORM_MAX_HOPS];       /* the site of the atom that would jump */
    double vector[VACFORM_MAX_HOPS][3];     /* the vacancy's displacement; the atom's is the opposite */
    double barrier[VACFORM_MAX_HOPS];       /* saddle minus initial energy */
    double energy_change[VACFORM_MAX_HOPS]; /* final minus initial energy, at fixed cell */
    double rate[VACFORM_MAX_HOPS];          /* per second: the attempt frequency times exp(-barrier / kT) */
} vacform_hops;

/* A vacancy's hops are kept up to date, so this only reads them. An occupied site is treated as vacant. */
VACFORM_API vacform_status vacform_lattice_hops(vacform_lattice* lattice, int32_t site, double temperature_K,
                                                double attempt_frequency_THz, vacform_hops* hops);

/* Formation values of `count` sites, with all atoms on ideal positions, under the local reference. A value is computed
 * on demand, and cached until a site within the model's total cutoff changes. A vacant site is unanswered. */
VACFORM_API vacform_status vacform_lattice_formation(vacform_lattice* lattice, const int32_t* sites, int32_t count,
                                                     vacform_site* values);

/* Moves the vacancy on `site` in one of the directions of vacform_hops. */
VACFORM_API vacform_status vacform_lattice_hop(vacform_lattice* lattice, int32_t site, int32_t direction);

/* Exchanges the occupants of any two sites: two atoms, or an atom and a vacancy. */
VACFORM_API vacform_status vacform_lattice_swap(vacform_lattice* lattice, int32_t first, int32_t second);

/* Sets the deformation gradient F, row by row: each vector r of the structure that the lattice was made from is now
 * F r. Fails if that strain is outside the barrier model's domain. */
VACFORM_API vacform_status vacform_lattice_set_deformation(vacform_lattice* lattice, const double deformation[9]);

/* The indices of the vacancies whose hops the last hop, swap or deformation changed; all of them at the start. The
 * array belongs to the lattice, and is valid until the next change. */
VACFORM_API vacform_status vacform_lattice_updated(const vacform_lattice* lattice, const int32_t** vacancies,
                                                   int32_t* count);

#ifdef __cplusplus
}
#endif

#endif
