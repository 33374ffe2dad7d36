"""The methods of zero-shot CLIP and the DPLCLIP family, which train on cached image embeddings."""
