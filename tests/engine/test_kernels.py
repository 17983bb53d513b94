from numba import njit
from numba.core import event

from unmask.engine.kernels import _Announcer


def kernel_in(module):
    def kernel(x):
        return x + 1

    kernel.__module__ = module
    return njit(kernel)


def test_a_wait_for_the_compiler_is_explained_once_and_only_for_our_kernels(caplog):
    ours = "decoding.choosing.constraint.kernels"
    compiled = kernel_in(ours)
    compiled(1)
    caplog.clear()
    with event.install_listener("numba:compile", _Announcer()):
        compiled(1)
        kernel_in(__name__)(1)
        assert not caplog.messages
        kernel_in(ours)(1)
        kernel_in(ours)(1)
    (said,) = caplog.messages
    assert said.startswith("Compiling the kernels for structured output.")
