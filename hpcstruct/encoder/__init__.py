"""A pretrained text encoder, and the layers that are trained on it. Nothing else imports torch."""
