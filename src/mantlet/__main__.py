from mantlet.cli import main

raise SystemExit(main())
