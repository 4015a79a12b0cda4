# A rule applies if `command` (a regular expression) is found in the command, or one of the texts in `output` in
# what it printed. It hides runs of lines that start with a `hide` pattern. Totals are never matched.

- name: pytest
  what: passing tests
  output: [" PASSED", "PASSED ", "test session starts"]
  hide:
    - '\S+::.* PASSED\b'
    - '(\[gw\d+\] \[ *\d+%\] )?PASSED \S+::'
    - '(\S+\.py )?\.+ +\[ *\d+%\]'

- name: unittest
  what: passing tests
  output: [" ... ok"]
  hide: ['test.* \.\.\. ok\s*$']  # cargo test prints the same

- name: go-test
  what: passing tests
  output: ["=== RUN", "--- PASS", "ok  \t"]
  hide:
    - '=== (RUN|PAUSE|CONT|NAME) '
    - ' *--- PASS: '
    - 'ok  \t\S+\t(\(cached\)|[\d.]+s)\s*$'
    - '\?   \t\S+\t\[no test files\]'

- name: js-test
  what: passing tests
  command: '\b(jest|vitest|mocha|playwright|(npm|pnpm|yarn|bun|node|deno)( run)? (--)?test)\b'
  output: ["(pass) ", "PASS "]
  hide: ['\(pass\) ', ' *[✓✔√] ', ' ?PASS +\S']

- name: cargo
  what: build progress
  output: ["   Compiling ", "    Checking ", "  Downloaded "]
  hide: [' +(Compiling|Checking|Downloading|Downloaded|Fresh|Documenting) \S+ v\d']

- name: go-modules
  what: downloads
  output: ["go: downloading "]
  hide: ['go: downloading ']

- name: pip
  what: install progress
  output: ["Requirement already satisfied", "Collecting "]
  hide:
    - ' *(Requirement already satisfied:|Collecting|Downloading|Using cached) \S'
    - ' +(Preparing metadata|Installing build dependencies|Getting requirements|Building wheel).*done'
    - ' +━+ [\d.]+/'

- name: npm-install
  what: install progress
  command: '\b(npm|pnpm|yarn) (install|ci|add|i)\b'
  hide: ['npm (warn|WARN) deprecated ', 'npm (http|timing) ', 'Progress: resolved ']

- name: apt
  what: install progress
  output: ["Preparing to unpack "]
  hide: ['(Get|Hit):\d+ ', '(Selecting previously|Preparing to unpack|Unpacking|Setting up|Processing triggers) ']

- name: cmake
  what: build progress
  output: ["] Building "]
  hide: ['\[ *(\d+%|\d+/\d+)\] (Building|Linking|Built target|Generating) ']

- name: maven-gradle
  what: build progress
  output: ["Downloaded from ", "> Task :"]
  hide: ['(\[INFO\] )?Download(ing|ed) from ', '> Task :\S+( UP-TO-DATE| NO-SOURCE| FROM-CACHE)?\s*$']

- name: docker
  what: layer progress
  command: '\b(docker|podman)\b'
  hide:
    - '[0-9a-f]{12}: (Pulling fs layer|Waiting|Verifying Checksum|Download complete|Pull complete|Already exists)'
    - '#\d+ (sha256:|extracting sha256:|transferring )'
