"""The signature study: rank genes, choose how many, and say how well they predict."""
