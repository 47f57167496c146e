//! Which files count as a resource's `inputs`.
