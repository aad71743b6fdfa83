"""Several related matrices, whose vectors are tied by matrix Langevin priors."""
