"""The training pipeline of every kind of model: the run, its loop and checkpoints, and the error report.

A kind of model subclasses `task.Task` and passes it to `run.run_training`. `history` and `report` do not need torch.
"""
