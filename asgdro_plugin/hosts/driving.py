"""What the adapters share: a host's module that drives one of our methods."""

from torch import nn

from asgdro_plugin.algorithms.methods.method import Method


class Driving(nn.Module):
    method: Method

    def drive(self, method: Method) -> None:
        """Adopt the method's parts rather than the method, so that the host's own keys stay as they are."""
        vars(self)["method"] = method
        for name, part in method.named_children():
            if part not in self.children():
                self.add_module(name, part)
        # One table for both, since moving a module replaces its buffers.
        for table in ("_parameters", "_buffers", "_non_persistent_buffers_set"):
            vars(self)[table].update(vars(method)[table])
            vars(method)[table] = vars(self)[table]

    def train(self, mode: bool = True) -> "Driving":
        if "method" in vars(self):
            self.method.training = mode
        return super().train(mode)
