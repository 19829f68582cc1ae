"""The built-in ops, one module per family. An op's definition, rule and public function stand together."""
