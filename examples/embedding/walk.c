/* A small kinetic Monte Carlo code that takes its rates from vacform: one vacancy in CoCrFeNi at 1000 K. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <vacform.h>

enum { REPEAT = 6, SITES = 4 * REPEAT * REPEAT * REPEAT, STEPS = 5000 };
static const double EDGE = 3.538, TEMPERATURE_K = 1000, ATTEMPT_FREQUENCY_THZ = 10;

static void check_status(vacform_status status) {
    if (status == VACFORM_OK) return;
    fprintf(stderr, "vacform: %s\n", vacform_last_error());
    exit(EXIT_FAILURE);
}

static double draw_uniform(void) { return (rand() + 0.5) / (RAND_MAX + 1.0); }

/* Runs STEPS hops, and returns the simulated time in seconds. */
static double run_hops(vacform_lattice* lattice, const int32_t* vacancy_site) {
    double time = 0;
    for (int step = 0; step < STEPS; ++step) {
        vacform_hops hops;
        check_status(vacform_lattice_hops(lattice, *vacancy_site, TEMPERATURE_K, ATTEMPT_FREQUENCY_THZ, &hops));
        double total = 0;
        for (int i = 0; i < hops.count; ++i) total += hops.rate[i];
        double threshold = draw_uniform() * total;
        int direction = 0;
        while (direction < hops.count - 1 && (threshold -= hops.rate[direction]) > 0) ++direction;
        check_status(vacform_lattice_hop(lattice, *vacancy_site, direction));
        time -= log(draw_uniform()) / total;
    }
    return time;
}

int main(void) {
    vacform_model *vacancy_model, *barrier_model;
    check_status(vacform_model_load("CoCrFeNi", &vacancy_model));
    check_status(vacform_model_load("CoCrFeNi-barriers", &barrier_model));

    /* A random FCC alloy. Both models list their elements as Co, Cr, Fe, Ni. */
    static const double basis[4][3] = {{0, 0, 0}, {0, 0.5, 0.5}, {0.5, 0, 0.5}, {0.5, 0.5, 0}};
    static double positions[SITES][3];
    static int32_t species[SITES];
    for (int i = 0; i < SITES; ++i) {
        const int cube[3] = {i / 4 % REPEAT, i / 4 / REPEAT % REPEAT, i / 4 / REPEAT / REPEAT};
        for (int k = 0; k < 3; ++k) positions[i][k] = EDGE * (cube[k] + basis[i % 4][k]);
        species[i] = rand() % vacform_model_element_count(vacancy_model);
    }
    const double side = REPEAT * EDGE;
    vacform_structure crystal = {SITES, positions[0], species, {side, 0, 0, 0, side, 0, 0, 0, side}, {1, 1, 1}};

    /* Predict the last atom's vacancy formation energy. With a fixed reservoir, each call evaluates only the
     * neighbourhoods of the selected atoms. */
    const int32_t selected = SITES - 1;
    vacform_predictor* predictor;
    vacform_reservoir reservoir;
    vacform_site site;
    check_status(vacform_predictor_create(vacancy_model, 1, &predictor));
    if (vacform_model_has_removal_energy(vacancy_model)) {
        check_status(vacform_compute_reservoir(predictor, &crystal, &reservoir));
        check_status(vacform_predictor_set_reservoir(predictor, &reservoir));
    }
    check_status(vacform_predict(predictor, &crystal, &selected, 1, &site));
    printf("removing the last atom, %s, costs %.3f eV\n", vacform_model_element(vacancy_model, species[selected]),
           site.energy);

    /* Remove that atom, and run a trajectory of the vacancy. */
    vacform_lattice* lattice;
    vacform_lattice_arrays arrays;
    crystal.count = SITES - 1;
    check_status(vacform_lattice_create(&crystal, barrier_model, vacancy_model, &lattice));
    check_status(vacform_lattice_get_arrays(lattice, &arrays));
    printf("%d hops take %.3g s unstrained\n", STEPS, run_hops(lattice, &arrays.vacancy_sites[0]));

    const double stretch[9] = {1.02, 0, 0, 0, 1.02, 0, 0, 0, 1.02};
    check_status(vacform_lattice_set_deformation(lattice, stretch));
    printf("%d hops take %.3g s in tension\n", STEPS, run_hops(lattice, &arrays.vacancy_sites[0]));

    vacform_hops hops;
    check_status(vacform_lattice_hops(lattice, arrays.vacancy_sites[0], TEMPERATURE_K, ATTEMPT_FREQUENCY_THZ, &hops));
    check_status(vacform_lattice_formation(lattice, &hops.target[0], 1, &site));
    printf("a second vacancy beside it costs %.3f eV\n", site.energy);

    /* An error returns a status and sets a message, and leaves the lattice unchanged. */
    const double compression[9] = {0.5, 0, 0, 0, 1, 0, 0, 0, 1};
    if (vacform_lattice_set_deformation(lattice, compression) != VACFORM_OK)
        printf("rejected: %s\n", vacform_last_error());

    vacform_lattice_free(lattice);
    vacform_predictor_free(predictor);
    vacform_model_free(barrier_model);
    vacform_model_free(vacancy_model);
    return EXIT_SUCCESS;
}
