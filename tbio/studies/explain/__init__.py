"""What a signature's genes do, whether they bear on survival, and how they are linked."""
