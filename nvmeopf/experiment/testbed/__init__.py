"""Where a point runs: its nodes, its pairs of target and tenants, and its cores."""
