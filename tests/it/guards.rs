//! A suite stays off the developer's own database, whatever its caller has forgotten.
