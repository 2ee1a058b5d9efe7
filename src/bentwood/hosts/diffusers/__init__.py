"""Stock diffusers pipelines: loading, sampling, guiding and bending."""
