"""The subject for graphs of primitives on the CUDA back end, whose kernels run under the emulator."""

from oracle.campaign import primitives

run = primitives.run


def generate(seed: int) -> primitives.Command:
    return primitives.Command(f"{primitives.generate(seed).text} --isa=cuda")
