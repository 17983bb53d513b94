"""What a forward reads for one row: views, caches, classifier-free guidance, noise and drafts."""
