"""The step inside Accelerate, Hugging Face's ``Trainer`` and Lightning. Each module needs its extra."""
