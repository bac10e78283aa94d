"""Running replicates on threads, processes or a cluster, and keeping finished work."""
