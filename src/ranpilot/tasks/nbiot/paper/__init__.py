"""The SmartCon paper: its bandit, its GAN, its rivals and its experiments, all reconstructed."""
