"""Learning from few labels, without torch: tags become timelines, and labels are hidden."""
