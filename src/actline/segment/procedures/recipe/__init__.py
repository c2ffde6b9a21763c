"""actline's default recipe: how the ensemble's settings are derived, and how it is trained."""
