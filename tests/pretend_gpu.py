"""A GPU in name only. Its tensors are the CPU's, but they say otherwise and refuse to mix with the rest."""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


def _is_away(tensor):
    return getattr(tensor.untyped_storage(), "away", False)


def _tensors(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


class PretendGpu(TorchFunctionMode):
    def __init__(self, kind):
        super().__init__()
        self.device = torch.device(kind)
        self.operators, self.dtypes = set(), set()
        self.waits = 0
        """How often the host asked for a value."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.__name__, dict(kwargs or {})
        if name in ("__get__", "__set__"):
            facts = {"device": self.device, "is_cpu": False, f"is_{self.device.type}": True}
            asked = getattr(func.__self__, "__name__", None)
            return facts[asked] if asked in facts and _is_away(args[0]) else func(*args)
        if name in ("_parse_to", "device", "_has_compatible_shallow_copy_type"):
            return func(*args, **kwargs)
        kwargs.pop("pin_memory", None)
        inputs = _tensors(args, kwargs)
        away = any(map(_is_away, inputs))
        if name == "cpu":
            self.waits += away
            return args[0].clone()
        if name == "to" and (target := torch._C._nn._parse_to(*args[1:], **kwargs))[0]:
            return self._placed(args[0].to(target[1] or args[0].dtype, copy=True), target[0].type != "cpu")
        if "device" in kwargs and kwargs["device"] and torch.device(kwargs["device"]).type == self.device.type:
            kwargs["device"], away = "cpu", True
        elif away:
            assert name not in ("numpy", "__array__"), "a GPU's tensor is not an array"
            home = [tensor for tensor in inputs if tensor.ndim and not _is_away(tensor)]
            allowed = name == "ctc_loss" and _is_away(args[0]) and _is_away(args[1])  # its lengths are the host's
            assert not home or allowed, f"{name} mixes devices"
            self.waits += name in ("item", "tolist", "nonzero", "__bool__", "__int__", "__float__")
        if not away:
            return func(*args, **kwargs)
        with _Recording(self.operators):
            return self._placed(func(*args, **kwargs), True)

    def _placed(self, result, away):
        for tensor in _tensors(result) if away else []:
            tensor.untyped_storage().away = True
            self.dtypes.add(tensor.dtype)
        return result


class _Recording(TorchDispatchMode):
    def __init__(self, operators):
        super().__init__()
        self.operators = operators

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func is not torch.ops.aten.scaled_dot_product_attention.default:  # it would choose a CPU's kernel
            with self:
                if (result := func.decompose(*args, **(kwargs or {}))) is not NotImplemented:
                    return result
        self.operators.add(func)
        return func(*args, **(kwargs or {}))
