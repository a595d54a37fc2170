//! `report`'s options for rows, columns and call graphs.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::*;

fn is_row(line: &str) -> bool {
    line.contains("[.] ") || line.contains("[k] ")
}

/// The function that a line ends in, if it is one of the program's.
fn function(line: &str) -> Option<&'static str> {
    let last = line.trim_end().rsplit([' ', '-']).next()?;
    FUNCTIONS.into_iter().find(|&name| name == last)
}

/// The words of the program's rows, sorted.
fn rows(text: &str) -> Vec<String> {
    let rows = text.lines().filter(|line| is_row(line) && function(line).is_some());
    rows.map(|line| line.split_whitespace().join(" ")).sorted().collect()
}

/// The lines under a function's row.
fn under<'a>(text: &'a str, name: &str) -> impl Iterator<Item = &'a str> {
    let from_row =
        text.lines().skip_while(move |line| !is_row(line) || function(line) != Some(name));
    from_row.skip(1).take_while(|line| !is_row(line)).collect_vec().into_iter()
}

/// The samples of each folded chain, of which only the program's functions are kept.
fn folded<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<(String, u64)> {
    let mut sums = BTreeMap::new();
    for (count, chain) in lines.filter_map(|line| line.split_once(' ')) {
        let chain = chain.split(';').filter(|name| FUNCTIONS.contains(name)).join(";");
        if let Ok(count) = count.parse::<u64>() {
            *sums.entry(chain).or_default() += count;
        }
    }
    sums.into_iter().collect()
}

#[test]
#[ignore = "needs perf"]
fn rows_and_columns() {
    let both = Both::new();
    for options in [
        "",
        "-G",
        "--sort overhead,sym",
        "--sort period,sample,sym --no-children",
        "-F overhead,sym",
        "-F sample,overhead_children,period,dso,sym",
        "--show-total-period -n",
        "-q -U",
        "--no-children --percentage relative --dsos program,libpart.so --symbols heavy,light,exported",
        "--no-children --percentage absolute --symbols heavy,light",
    ] {
        // perf puts the period first whatever `--sort` says, so only the words can be compared.
        let words = |row: String| row.split(' ').map(String::from).sorted().collect_vec();
        let loosely = |text: &str| rows(text).into_iter().map(words).sorted().collect();
        let line = format!("report --stdio {options}");
        if options.contains("period,sample") {
            both.agree(&line, loosely)
        } else {
            both.agree(&line, rows)
        }
    }
    both.agree("--no-pager report --stdio", rows);
    let figures = |text: &str| {
        let rows = text.lines().filter(|line| is_row(line) && function(line).is_some());
        rows.map(|line| line.split_whitespace().next().unwrap().to_owned()).collect()
    };
    both.agree("report --stdio -F overhead,sym", figures);

    let quiet = both.0.run("report --stdio -q -U -g none");
    assert_eq!(quiet.stderr, "");
    assert!(quiet.stdout.trim_end().lines().all(|it| is_row(it) && !it.contains("unnamed")));
}

#[test]
#[ignore = "needs perf"]
fn separated_columns() {
    let both = Both::new();
    let cells = |text: &str| {
        let rows = text.lines().filter(|line| is_row(line) && function(line).is_some());
        rows.map(|line| line.split(',').map(str::trim).join(",")).sorted().collect()
    };
    both.agree("report --stdio -t ,", cells);
    let text = both.0.output("report -t i -g none -F sample,sym");
    assert_line(&text, &["i[.] m.ddle"]);
    assert!(text.lines().all(|it| it.is_empty() || it.starts_with("# ") || is_row(it)), "{text}");
}

#[test]
#[ignore = "needs perf"]
fn chains() {
    let both = Both::new();
    let recipe = "report --stdio --no-children -n -g folded,0,caller,count -s comm";
    both.agree(recipe, |text| folded(text.lines()));
    // Scripts take the command from the third word of the indented line before the chains.
    both.agree(recipe, |text| {
        let rows = text.lines().filter(|line| line.starts_with(' ') && line.contains('%'));
        rows.map(|line| line.split_whitespace().nth(2).unwrap().to_owned()).collect()
    });
    for options in ["caller", "callee", "caller --no-children", "callee --no-children"] {
        both.agree(&format!("report --stdio -g folded,0,count,{options}"), |text| {
            let chains = |name| folded(under(text, name)).into_iter().map(move |it| (name, it));
            FUNCTIONS.into_iter().flat_map(chains).collect()
        });
    }
    both.agree("report --stdio -g folded,0,1,period --no-children -S heavy", |it| {
        folded(it.lines())
    });
    both.agree("report --stdio -g flat", |text| {
        let words = under(text, "heavy").map(str::trim);
        words.filter(|it| is_figure(it) || FUNCTIONS.contains(it)).map(String::from).collect()
    });
}

#[test]
#[ignore = "needs perf"]
fn a_fractal_tree_has_shares_of_each_fork() {
    Both::new().agree("report --stdio -g fractal,0.5,caller", |text| {
        let branch = |line: &str| {
            let share = line.split([' ', '-', '─']).find(|word| word.ends_with('%'))?;
            Some((share.to_owned(), function(line)?))
        };
        under(text, "main").filter_map(branch).sorted().collect()
    });
}

#[test]
#[ignore = "needs perf"]
fn a_hierarchy() {
    Both::new().agree("report --stdio --hierarchy -g none", |text| {
        let is_known = |line: &&str| {
            function(line).is_some()
                || ["program", "libpart.so"].iter().any(|it| line.trim_end().ends_with(it))
        };
        let lines = text.lines().filter(|line| !line.starts_with('#')).filter(is_known);
        lines.map(|line| line.split_whitespace().join(" ")).sorted().collect()
    });
}

#[test]
#[ignore = "needs perf"]
fn files_and_parents() {
    let both = Both::new();
    // The figures before a name. kernray gives a file with its folder.
    let rows_of = |names: &'static [&str]| {
        move |text: &str| {
            let row = |line: &str| {
                let words = line.split_whitespace().collect_vec();
                let name = words.last()?.rsplit('/').next()?;
                let figures = words.iter().take_while(|it| is_figure(it)).join(" ");
                (names.contains(&name) && !figures.is_empty()).then(|| format!("{figures} {name}"))
            };
            text.lines().filter_map(row).sorted().collect()
        }
    };
    both.agree("report --stdio -g none --no-children --sort srcfile", rows_of(&["program.c"]));
    let parents = rows_of(&["middle", "light", "heavy", "[other]"]);
    both.agree("report --stdio -g graph,100 --sort parent -p ^(middle|light)$", parents);
    both.agree(
        "report --stdio -g graph,100 --no-children --sort parent -p ^(middle|light)$",
        parents,
    );
    assert_line(&both.0.output("report -p ^middle -g none"), &["program", "heavy", "middle"]);
}

#[test]
#[ignore = "needs perf"]
fn the_innermost_frames_of_each_stack() {
    let both = Both::new();
    let line = "report --stdio --max-stack 2 -s comm --no-children -g folded,0,callee,count";
    both.agree(line, |text| folded(text.lines()));
    both.agree("report --stdio --max-stack 3 -g graph,callee", rows);
}

#[test]
#[ignore = "needs perf"]
fn the_counts_of_records() {
    let both = Both::new();
    let lines = |text: &str| {
        let lines = text.lines().filter(|line| !line.is_empty());
        lines.map(|line| line.split_whitespace().join(" ")).collect()
    };
    both.agree("report --stats", lines);
    both.record("-e page-faults:u --switch-events");
    both.agree("report --stats", lines);
}

#[test]
fn a_light_row_counts_for_its_group() {
    let (lab, symbols) = (crate::views::lab(), crate::views::SYMBOLS);
    let text = lab.output(&format!("report -H -g none --percent-limit 25 {symbols}"));
    let expected = [
        " 90.00%  app",
        " 60.00%     app",
        " 40.00%        [.] visit",
        " 30.00%     [kernel.kallsyms]",
        " 30.00%        [k] vfs_read",
    ];
    assert_eq!(text.lines().filter(|line| line.contains("%  ")).collect_vec(), expected);
}
