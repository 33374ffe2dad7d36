"""A frozen CLIP, and the prompts that steer it."""
