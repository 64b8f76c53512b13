"""The forms of attention, over one scaled dot product, and rotary embeddings."""
