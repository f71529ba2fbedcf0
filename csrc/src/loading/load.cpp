// Loads a model file, and validates its tensors by packing them for their architecture.
#include "barriers/network.hpp"
#include "io/model_file.hpp"
#include "lattice_energy/local_model.hpp"
#include "vacancy/networks.hpp"
#include "vacform/error.hpp"

namespace vacform {

std::shared_ptr<const Model> Model::load(const std::string& path) {
    auto model = std::make_shared<Model>();
    try {
        read_model_file(path, model->metadata_, model->tensors_);
        if (model->architecture() == Architecture::barriers)
            barriers::Network{*model};
        else if (model->architecture() == Architecture::local_energy)
            lattice_energy::LocalModel{*model};
        else if (is_vacancy_architecture(model->architecture())) // CrysFracGNN is validated by torch
            check_network(*model);
    } catch (const Error& error) {
        fail("cannot load the model file '", path, "': ", error.what());
    }
    return model;
}

} // namespace vacform
