from driveops.points._neighbours import cube_pairs as cube_pairs
