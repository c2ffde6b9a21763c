"""actline's own forecaster: from the steps so far, each class's chance at any later time."""
