"""Link adaptation in a simulated closed loop."""
