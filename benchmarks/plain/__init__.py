"""Each backbone written literally from its description, with stock layers and no tuning.

They are the baseline for timings, and the reference for outputs and gradients. They take the same
state dicts as actline's networks, and one whole recording (1, D, T) at a time.
"""
