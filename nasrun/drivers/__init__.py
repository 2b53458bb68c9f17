"""The built-in search, and an adapter for each outside driver: Optuna, DeepHyper and SMAC."""
