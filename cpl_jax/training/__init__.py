"""The one loop over tasks, with its checkpoints and devices."""
