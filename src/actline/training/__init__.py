"""The one training loop, and what every model shares: devices, seeds and model folders."""
