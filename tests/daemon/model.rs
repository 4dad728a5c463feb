//! Random management calls and visits, checked against a plain model.
