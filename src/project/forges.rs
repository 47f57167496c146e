//! Gives a remote repository the same name whether it is reached over HTTPS or SSH. Some hosting services use different
//! hosts or paths for the two.

/// The parts of a remote URL, with letter case folded, and without a default port or a final `.git`.
pub struct Remote {
    pub host: String,
    pub port: Option<u16>,
    pub path: String,
    pub is_ssh: bool,
}

impl Remote {
    /// Joins the host, port and path without any rule for a particular service.
    fn spelled(&self) -> String {
        match self.port {
            Some(port) => format!("{}:{port}/{}", self.host, self.path),
            None => format!("{}/{}", self.host, self.path),
        }
    }

    /// Returns the name that all of a service's URLs for this repository have in common.
    pub fn canonical(&self) -> String {
        let parts: Vec<&str> = self.path.split('/').collect();
        let azure = |organisation: &str, project, name| {
            format!("dev.azure.com/{organisation}/{project}/_git/{name}")
        };
        let old_azure = self.host.strip_suffix(".visualstudio.com");
        match (self.host.as_str(), &parts[..], old_azure) {
            (
                "ssh.dev.azure.com" | "vs-ssh.visualstudio.com",
                &["v3", organisation, project, name],
                _,
            ) => azure(organisation, project, name),
            ("dev.azure.com", &[organisation, "_git", name], _) => azure(organisation, name, name),
            (
                _,
                &["defaultcollection", project, "_git", name] | &[project, "_git", name],
                Some(organisation),
            ) => azure(organisation, project, name),
            ("ssh.github.com" | "altssh.gitlab.com" | "altssh.bitbucket.org", ..) => {
                let (_, usual_host) = self.host.split_once('.').unwrap_or_default();
                format!("{usual_host}/{}", self.path)
            }
            // Only Bitbucket Server's HTTPS form has `scm`, and it may have a port and a prefix of its own.
            (host, &[.., "scm", project, name], _) => format!("{host}/{project}/{name}"),
            (host, ..) if self.is_ssh => format!("{host}/{}", self.path),
            _ => self.spelled(),
        }
    }
}
