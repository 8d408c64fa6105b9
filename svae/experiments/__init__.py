"""The paper's experiments, with baselines, controls and claims."""
