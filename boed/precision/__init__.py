"""From replicates to an interval, and the planning of work to reach a tolerance."""
