"""Masked-diffusion decoding on token ids. Internal: the public API is `unmask`."""


class DecodingError(ValueError):
    """The denoiser gave something that cannot be decoded."""
