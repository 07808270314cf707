"""Sources of saliency maps, and interest points drawn from them."""
