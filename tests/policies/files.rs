//! Policy files: what they mean, and how they fail.
