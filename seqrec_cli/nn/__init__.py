"""What models share: the base class, settings, embeddings, ragged windows and layers."""
