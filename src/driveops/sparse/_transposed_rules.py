from driveops.sparse._rules import transposed_rules as transposed_rules
