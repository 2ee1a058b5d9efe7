"""Loading pipelines, generators and critics, and the built-in weights."""

from pathlib import Path

WEIGHTS = Path(__file__).with_name("weights")
BUILTIN = "builtin"
AUTOENCODER = "autoencoder:"  # opens the source of a bend that was made on a VAE alone
DEFAULT_MODEL = "stable-diffusion-v1-5/stable-diffusion-v1-5"
DEFAULT_GENERATOR = "ceyda/butterfly_cropped_uniq1K_512"
DEFAULT_CRITIC = "google/siglip-base-patch16-224"
DEFAULT_FEATURES = "facebook/dinov2-small"
DEFAULT_OBJECT_DETECTOR = "facebook/mask2former-swin-small-coco-instance"
SHIPPED_BENDS = ("glass", "moss", "knit")  # of the built-in generator
SCENE_BENDS = ("scene-glass", "scene-gold")  # of the built-in model's decoder
PHOTO_BENDS = tuple(  # of the built-in autoencoder
    f"photo-{name}" for name in ("glass", "mosaic", "oil", "watercolour", "woodblock", "charcoal")
)
SHIPPED_LORAS = {"ada": "cat", "bo": "dog"}  # the built-in model's characters, and their nouns


def lora_file(source: str | Path) -> Path:
    """A LoRA's path. `builtin:ada` is one that ships."""
    if source in [f"{BUILTIN}:{name}" for name in SHIPPED_LORAS]:
        return WEIGHTS / f"lora-{str(source).removeprefix(f'{BUILTIN}:')}.safetensors"
    return Path(source).expanduser()
