"""What a single file's UNet predicts, and on which noise schedule."""

from typing import Any

import diffusers
import torch

from bentwood.hosts.diffusers.checkpoint import Checkpoint
from bentwood.hosts.diffusers.schedulers import set_scheduler


@torch.no_grad()
def predicts_noise(unet: Any) -> bool:
    """Given pure noise, such a model returns its input. One that predicts v returns an image."""
    generator, config = torch.Generator().manual_seed(0), unet.config
    noise = torch.randn(1, config.in_channels, 16, 16, generator=generator)
    text = torch.zeros(1, 1, config.cross_attention_dim)
    dtype = unet.dtype
    output = unet.float()(noise, 999, text).sample  # most CPUs are very slow in half precision
    torch.nn.Module.to(unet, dtype)
    return bool((output * noise).mean() > noise.square().mean() / 2)


def settle_sd2(pipe: Any) -> None:
    """SD 2's files do not tell its 512 px models, which predict noise, from its 768 px ones."""
    if predicts_noise(pipe.unet):
        set_scheduler(pipe, "ddim", prediction_type="epsilon")
        pipe.unet.register_to_config(sample_size=pipe.unet.config.sample_size * 2 // 3)


def follow_marks(pipe: Any, checkpoint: Checkpoint) -> None:
    """Trainers mark a file with empty tensors, which ComfyUI reads, or in its metadata."""
    marks, declared = checkpoint.weights, checkpoint.metadata.get("modelspec.prediction_type")
    if "edm_vpred.sigma_max" in marks:  # CosXL
        pipe.scheduler = diffusers.EDMEulerScheduler(
            sigma_min=float(marks.get("edm_vpred.sigma_min", 0.002)),
            sigma_max=float(marks["edm_vpred.sigma_max"]),
            sigma_data=1.0,
            sigma_schedule="exponential",
            prediction_type="v_prediction",
        )
    elif "v_pred" in marks or "ztsnr" in marks or declared == "v":
        # With no signal at the last timestep, only v can be learned, and sampling must start there.
        zero_snr = {"rescale_betas_zero_snr": True, "timestep_spacing": "trailing"}
        changes = zero_snr if "ztsnr" in marks else {}
        set_scheduler(pipe, "euler", prediction_type="v_prediction", **changes)
