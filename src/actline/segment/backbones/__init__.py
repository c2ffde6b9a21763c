"""Networks that map features to class logits, frame by frame."""
