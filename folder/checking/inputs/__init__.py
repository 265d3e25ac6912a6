"""Makes the inputs on which two models are compared, or reads those that the user gives."""
