/* The C program of interfaces.py. Reads a cubic CoCrFeNi crystal from stdin, and prints the CPU seconds per site of a
 * prediction and per kinetic Monte Carlo step. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <vacform.h>

static void check_status(vacform_status status) {
    if (status == VACFORM_OK) return;
    fprintf(stderr, "%s\n", vacform_last_error());
    exit(1);
}

static double get_cpu_seconds(void) { return (double)clock() / CLOCKS_PER_SEC; }

static double measure_site_seconds(const vacform_structure* crystal, double duration) {
    vacform_model* model;
    vacform_predictor* predictor;
    vacform_site* sites = malloc(crystal->count * sizeof *sites);
    check_status(vacform_model_load("CoCrFeNi", &model));
    check_status(vacform_predictor_create(model, 1, &predictor));
    check_status(vacform_predict(predictor, crystal, NULL, crystal->count, sites));
    double completed_count = 0, start_time = get_cpu_seconds();
    for (; get_cpu_seconds() - start_time < duration; completed_count += crystal->count)
        check_status(vacform_predict(predictor, crystal, NULL, crystal->count, sites));
    return (get_cpu_seconds() - start_time) / completed_count;
}

static double measure_hop_seconds(vacform_structure crystal, double duration) {
    vacform_model* model;
    vacform_lattice* lattice;
    vacform_lattice_arrays arrays;
    crystal.count -= 1; /* the last site is the vacancy */
    check_status(vacform_model_load("CoCrFeNi-barriers", &model));
    check_status(vacform_lattice_create(&crystal, model, NULL, &lattice));
    check_status(vacform_lattice_get_arrays(lattice, &arrays));
    double completed_count = 0, start_time = get_cpu_seconds();
    for (; get_cpu_seconds() - start_time < duration; completed_count += 100)
        for (int step = 0; step < 100; ++step) {
            vacform_hops hops;
            check_status(vacform_lattice_hops(lattice, arrays.vacancy_sites[0], 1000, 10, &hops));
            double remaining_rate = 0;
            for (int k = 0; k < hops.count; ++k) remaining_rate += hops.rate[k];
            remaining_rate *= (double)rand() / RAND_MAX;
            int direction = 0;
            while (direction < hops.count - 1 && (remaining_rate -= hops.rate[direction]) > 0) ++direction;
            check_status(vacform_lattice_hop(lattice, arrays.vacancy_sites[0], direction));
        }
    return (get_cpu_seconds() - start_time) / completed_count;
}

int main(void) {
    int count;
    double edge, duration;
    if (scanf("%d %lf %lf", &count, &edge, &duration) != 3) return 1;
    double* positions = malloc(3 * count * sizeof *positions);
    int32_t* species = malloc(count * sizeof *species);
    for (int i = 0; i < count; ++i)
        if (scanf("%d %lf %lf %lf", species + i, positions + 3 * i, positions + 3 * i + 1, positions + 3 * i + 2) != 4)
            return 1;
    const vacform_structure crystal = {count, positions, species, {edge, 0, 0, 0, edge, 0, 0, 0, edge}, {1, 1, 1}};
    printf("%g %g\n", measure_site_seconds(&crystal, duration), measure_hop_seconds(crystal, duration));
    return 0;
}
