"""actline's own forecaster: from the steps so far, a probability for each class at any later time."""
