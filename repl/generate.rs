//! The options that only print a text.

use clap::CommandFactory;
use clap_complete::Shell;

use crate::failure::Failure;
use crate::options::{Generated, Options};
use crate::script::find_tool;

/// `None` if the command line asks for none of them.
pub fn answer(options: &Options) -> Result<Option<String>, Failure> {
    Ok(match (&options.tools, options.generate) {
        (Some(Some(name)), _) => Some(find_tool(name)?.source.into()),
        (Some(None), _) => Some(tool_list()),
        (_, Some(what)) => Some(generate(what)?),
        _ => options.info.then(tracelua_engine::kernel_report),
    })
}

fn tool_list() -> String {
    let tools = tracelua_engine::tools;
    let width = tools().map(|tool| tool.name.len()).max().unwrap_or(0);
    tools()
        .map(|tool| format!("{:width$}  {}\n", tool.name, tool.summary))
        .collect()
}

fn generate(what: Generated) -> Result<String, Failure> {
    let mut text = Vec::new();
    let mut completions =
        |shell| clap_complete::generate(shell, &mut Options::command(), "tracelua", &mut text);
    match what {
        Generated::Annotations => return Ok(tracelua_engine::annotations()),
        Generated::Reference => return Ok(tracelua_engine::reference()),
        Generated::Bash => completions(Shell::Bash),
        Generated::Zsh => completions(Shell::Zsh),
        Generated::Fish => completions(Shell::Fish),
        Generated::Man => {
            let command = Options::command();
            let extra = format!(
                "{}\n\nTools:\n{}",
                command.get_after_help().unwrap_or_default(),
                tool_list()
            );
            let page = clap_mangen::Man::new(command.after_help(extra));
            page.render(&mut text).map_err(Failure::error)?;
        }
    }
    Ok(String::from_utf8_lossy(&text).into_owned())
}
