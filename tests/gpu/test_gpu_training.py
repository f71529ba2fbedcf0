"""Training steps that are replayed from CUDA graphs, against eager steps on the CPU."""

from types import SimpleNamespace

import pytest

torch = pytest.importorskip("torch")


def compute_training_losses(device, optimiser):
    from vacform.fitting.checkpoints import Checkpoints
    from vacform.fitting.distributed import ProcessGroup
    from vacform.fitting.loop import fit_network
    from vacform.fitting.schedules import TrapezoidSchedule
    from vacform.fitting.task import Task

    class SineTask(Task):
        batches_per_epoch, replay_count, progress_format = 20, 4, ""
        export_model = measure_test_errors = None

        def get_batch(self, index):
            inputs = torch.randn(64 + 32 * (index % 3), 4, generator=torch.Generator().manual_seed(index))
            return {"inputs": inputs.to(device), "labels": inputs.sum(1, keepdim=True).sin().to(device)}

        def compute_loss(self, batch):
            loss = (self.network(batch["inputs"]) - batch["labels"]).square().mean()
            return loss, loss

        def compute_validation_metrics(self, epoch):
            return {"validation_loss": 0.0}

    torch.manual_seed(0)
    task = SineTask()
    task.network = torch.nn.Sequential(torch.nn.Linear(4, 16), torch.nn.SiLU(), torch.nn.Linear(16, 1)).to(device)
    settings = SimpleNamespace(epochs=6, optimiser=optimiser, learning_rate=0.02, weight_decay=1e-3)
    task.schedule = TrapezoidSchedule(task.network, settings)
    checkpoints = Checkpoints(task)
    fit_network(task, checkpoints, ProcessGroup(0, 1, torch.device(device)), progress=False)
    return [row["training_loss"] for row in checkpoints.history[1:]]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="this torch has no GPU support")
@pytest.mark.parametrize("optimiser", ["adamw", "soap"])
def test_cuda_graph_losses_match_the_cpu(optimiser):
    cpu_losses, gpu_losses = (compute_training_losses(device, optimiser) for device in ("cpu", "cuda"))
    assert gpu_losses[-1] < 0.2 * gpu_losses[0]
    # SOAP's eigenbases amplify round-off, so its runs diverge.
    assert gpu_losses == pytest.approx(cpu_losses, rel=1e-2 if optimiser == "adamw" else 0.5)
