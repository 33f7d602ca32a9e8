"""Sequential quadratic programming and the interior-point method."""
