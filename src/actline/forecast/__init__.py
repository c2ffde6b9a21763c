"""Forecasting the coming steps: backbones, supervision, and the Forecaster that joins them."""
