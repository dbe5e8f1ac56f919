"""Gateway API's HTTPRoutes and GRPCRoutes: reading them, and working out what they apply to."""
