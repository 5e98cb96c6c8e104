from attn_research.cli.main import main

raise SystemExit(main())
